//! Checks that `include/graphfeed.h` matches cbindgen's output. `make header` regenerates it.

use std::{env, fs};

/// The files that declare the ABI. Parsing them alone keeps internal constants out of the header.
const SOURCES: &[&str] = &[
    "src/exports/c_api/mod.rs",
    "src/registry/value.rs",
    "src/base/device.rs",
    "src/execution/context.rs",
    "src/base/error.rs",
    "src/tensor/dlpack.rs",
    "src/tensor/dtype.rs",
];

#[test]
fn committed_header_matches_cbindgen_output() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let bindings = SOURCES.iter().fold(builder, |builder, path| builder.with_src(path));
    let mut header = Vec::new();
    bindings.generate().unwrap().write(&mut header);
    let header = String::from_utf8(header).unwrap().replace("GF_STATUS_", "GF_");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write("include/graphfeed.h", &header).unwrap();
    }
    let committed = fs::read_to_string("include/graphfeed.h").unwrap();
    assert!(committed == header, "include/graphfeed.h is out of date: run `make header`");
}
