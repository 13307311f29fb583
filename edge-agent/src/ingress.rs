//! Serves Ingress routes.
