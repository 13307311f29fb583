//! Packages, the installer, and agents on other processors.
