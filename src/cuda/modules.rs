//! The embedded PTX: one static for each file of `kernels/ptx/`, so that a GPU loads it once
//! however many Rust modules launch its kernels.

use super::ptx::PtxModule;

macro_rules! embed_ptx_modules {
    ($($file_stem:ident)+) => {$(
        #[allow(non_upper_case_globals)]
        pub static $file_stem: PtxModule = PtxModule::new(concat!(
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", stringify!($file_stem), ".ptx")),
            "\0"
        ));
    )+};
}

include!(concat!(env!("OUT_DIR"), "/ptx_modules.rs"));
