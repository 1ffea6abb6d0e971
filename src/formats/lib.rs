//! The text formats that the command line reads. They are a library so that `tests/fuzz` can call them, and promise no
//! stable interface.

pub mod acls;
pub mod manifest;
pub mod record_json;
pub mod text;
