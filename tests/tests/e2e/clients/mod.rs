//! The programs that people have, through the HTTPS door.
