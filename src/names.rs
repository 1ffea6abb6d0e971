//! Where a statically linked binary looks up host names.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Makes a static glibc ask `/etc/hosts` and then DNS, whatever `/etc/nsswitch.conf` says.
///
/// Those two services are linked in. For any other, glibc would load the host's module and the host's own glibc
/// into this process, which can crash if the two glibcs differ.
pub fn use_only_built_in_services() {
    if cfg!(target_feature = "crt-static") {
        // SAFETY: both arguments are C strings, and no other thread exists yet.
        let outcome = unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
        assert_eq!(outcome, 0, "glibc knows the database and its services");
    }
}
