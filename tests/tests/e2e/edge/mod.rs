//! Sockets as guests see them, and Ingress.
