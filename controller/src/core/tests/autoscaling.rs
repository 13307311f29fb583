//! The HorizontalPodAutoscaler.
