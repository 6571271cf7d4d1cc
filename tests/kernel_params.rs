//! Generates kernels/params.h, and tests that the committed file is current. `make header`
//! rewrites it.
//!
//! The header has cbindgen's declaration of each struct and enum that kernels take. Kernels have no
//! other declaration of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

const HEADER_PATH: &str = "kernels/params.h";

/// These declare the types of the C ABI, which kernels do not take.
const ABI_PATHS: [&str; 3] = ["src/exports", "src/registry", "src/tensor/dlpack.rs"];

/// The other `#[repr(C)]` types that kernels do not take.
const HOST_ONLY_TYPES: &[&str] = &[
    "Allocator",
    "Context",
    "DType",
    "EdgeBlock",
    "EdgeQuery",
    "EdgeRange",
    "Header",
    "HopSettings",
    "PairTimeFlags",
    "ProcmapQuery",
    "RawDevice",
    "RowLocation",
];

/// The identifiers of cbindgen's output that the header spells differently. Any other identifier
/// only drops its `Device` prefix.
const CUDA_NAMES: &[(&str, &str)] = &[
    ("B_FLOAT16", "BFLOAT16"),
    ("DeviceCount", "DeviceCount"),
    ("InlineList", "InlineListWords"),
    ("int64_t", "i64"),
    ("intptr_t", "i64"),
    ("uint32_t", "u32"),
    ("uint64_t", "u64"),
    ("uintptr_t", "u64"),
];

const PREAMBLE: &str = "\
// Generated from src/ by tests/kernel_params.rs. Do not edit: run `make header`.
//
// The structs and enums that kernels take.
#pragma once
#include \"base/types.cuh\"

template <class T>
using ConstAddress = const T*;
template <class T>
using MutAddress = T*;
template <class T>
using VolatileAddress = volatile T*;
";

/// `operator[]` must be a member. The other structs have free functions in place of methods.
const INDEX_ARRAY_METHODS: &str = "\n
  // Defined in tensor/index_array.cuh.
  DEVICE bool is_present() const;
  DEVICE i64 operator[](u64 index) const;
  DEVICE u32 get_u32(u64 index) const;
  DEVICE i64 get_or_identity(u64 index) const;
  DEVICE void set(u64 index, i64 value) const;";

fn list_rust_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if ABI_PATHS.iter().any(|abi_path| path == Path::new(abi_path)) {
            continue;
        }
        if path.is_dir() {
            files.extend(list_rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

fn is_separator(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

fn split_identifiers(code: &str) -> impl Iterator<Item = &str> {
    code.split(is_separator).filter(|word| !word.is_empty())
}

/// Returns the code and doc comments of each kernel parameter type in `source`, by name. It relies
/// on rustfmt's layout: a top-level item ends on an unindented line.
fn extract_kernel_types(source: &str) -> BTreeMap<String, String> {
    let mut types = BTreeMap::new();
    let mut item_lines = Vec::new();
    for line in source.lines().filter(|line| !line.starts_with("//!")) {
        item_lines.push(line);
        if line.starts_with([' ', '/']) || !line.ends_with(['}', ';']) {
            continue;
        }
        let item = std::mem::take(&mut item_lines);
        let has_c_layout = item.iter().any(|line| ["#[repr(C)]", "#[repr(u64)]"].contains(line));
        let is_opaque = line.contains("enum ") && line.ends_with(" {}");
        if has_c_layout || is_opaque {
            let is_keyword = |word: &&str| ["struct", "enum", "union"].contains(word);
            let code_lines = item.iter().filter(|line| !line.starts_with('/'));
            let words = code_lines.flat_map(|line| split_identifiers(line));
            let name = words.skip_while(|word| !is_keyword(word)).nth(1).unwrap();
            if !HOST_ONLY_TYPES.contains(&name) {
                types.insert(name.to_owned(), item.join("\n"));
            }
        }
    }
    types
}

/// Returns the constants that `code` uses as array lengths, made public for cbindgen.
fn extract_constants(code: &str, all_sources: &str) -> String {
    let mut constants = BTreeMap::new();
    let length_names = code.split("; ").filter_map(|rest| Some(rest.split_once("],")?.0));
    for name in length_names {
        if let Some((_, rest)) = all_sources.split_once(&format!("const {name}: usize = ")) {
            let (value, _) = rest.split_once(';').unwrap();
            constants.insert(name, format!("pub const {name}: usize = {value};\n"));
        }
    }
    constants.into_values().collect()
}

/// Runs cbindgen on a file of the kernel parameter types alone, so that the output depends neither
/// on the files that declare them nor on their visibility.
fn generate_declarations() -> String {
    let paths = list_rust_files(Path::new("src"));
    let all_sources: String = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let types = extract_kernel_types(&all_sources);
    let code = types.values().cloned().collect::<Vec<_>>().join("\n");
    let input_path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernel_params.rs");
    fs::write(&input_path, extract_constants(&code, &all_sources) + &code).unwrap();

    let mut config = cbindgen::Config { no_includes: true, ..Default::default() };
    config.export.include = types.into_keys().collect();
    config.export.body.insert("DeviceIndexArray".into(), INDEX_ARRAY_METHODS.into());
    config.enumeration.enum_class = false;
    config.enumeration.rename_variants = cbindgen::RenameRule::ScreamingSnakeCase;
    let builder = cbindgen::Builder::new().with_config(config).with_src(input_path);
    let mut declarations = Vec::new();
    builder.generate().unwrap().write(&mut declarations);
    String::from_utf8(declarations).unwrap()
}

/// Returns `token`, an identifier followed by a separator, with the identifier's CUDA name.
fn translate_token(token: &str) -> String {
    let name = token.trim_end_matches(is_separator);
    let renamed = CUDA_NAMES.iter().find(|(rust_name, _)| *rust_name == name);
    let cuda_name = renamed.map_or(name.trim_start_matches("Device"), |(_, cuda_name)| cuda_name);
    token.replacen(name, cuda_name, 1)
}

fn generate_header() -> String {
    let declarations: String =
        generate_declarations().split_inclusive(is_separator).map(translate_token).collect();
    format!("{PREAMBLE}\n{}\n", declarations.trim())
}

#[test]
fn test_params_header_is_current() {
    let expected = generate_header();
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(HEADER_PATH, &expected).unwrap();
    }
    let committed = fs::read_to_string(HEADER_PATH).unwrap();
    assert!(
        committed == expected,
        "{HEADER_PATH} is out of date: run `make header`, \
         after adding to HOST_ONLY_TYPES any new `#[repr(C)]` type that kernels do not take"
    );
}
