//! Sets the shared library's soname, lists the PTX modules for `src/cuda/modules.rs`, and fails
//! the build if the committed PTX is out of date.

use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Lists `kernels/*/*.cu` in path order.
fn list_kernel_sources() -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir("kernels")? {
        let directory = entry?.path();
        if directory.is_dir() {
            for entry in fs::read_dir(directory)? {
                paths.push(entry?.path());
            }
        }
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "cu"));
    paths.sort();
    Ok(paths)
}

/// The hash that `tools/compile_kernels.py` writes into the PTX: `source_path` and the headers
/// that it includes, breadth first.
fn hash_sources(source_path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut paths = vec![source_path.to_owned()];
    let mut hashed_count = 0;
    while let Some(path) = paths.get(hashed_count) {
        let source = fs::read_to_string(path)?;
        hasher.update(&source);
        hashed_count += 1;
        for line in source.lines().filter(|line| line.starts_with("#include \"")) {
            let header_path = Path::new("kernels").join(line.split('"').nth(1).unwrap());
            if !paths.contains(&header_path) {
                paths.push(header_path);
            }
        }
    }
    Ok(format!("{:x}", hasher.finalize()))
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-env-changed=UPDATE_HEADER");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // The suffix is `GF_ABI_VERSION`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgraphfeed.so.1");
    }
    let mut module_names = Vec::new();
    for source_path in list_kernel_sources()? {
        let module_name = source_path.file_stem().unwrap().to_str().unwrap();
        module_names.push(module_name.to_owned());
        let ptx_path = Path::new("kernels/ptx").join(module_name).with_extension("ptx");
        let ptx = fs::read_to_string(&ptx_path).unwrap_or_default();
        if env::var_os("UPDATE_HEADER").is_some() {
            // `make header` builds the crate to write kernels/params.h, which `make ptx` needs, so
            // the PTX may be outdated or missing.
            if !ptx_path.exists() {
                fs::write(&ptx_path, "")?;
            }
        } else if !ptx.contains(&hash_sources(&source_path)?) {
            println!("cargo::error={} is out of date: run `make ptx`", ptx_path.display());
        }
    }
    let output_path = Path::new(&env::var_os("OUT_DIR").unwrap()).join("ptx_modules.rs");
    fs::write(output_path, format!("embed_ptx_modules! {{ {} }}", module_names.join(" ")))
}
