//! The links to the other agents of the site.
