//! Budgets, evictions and taints.
