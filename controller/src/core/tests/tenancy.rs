//! Quotas and limit ranges.
