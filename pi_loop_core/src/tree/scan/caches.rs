//! Telling caches and build output from other ignored files. A tool can make them again, and they change all the
//! time, so they are neither copied nor reported. Nothing counts as a cache unless git ignores it.

use std::path::Path;

use bstr::ByteSlice;

use crate::sys::text;

/// A name may start or end with `*`.
const FOLDERS: &str = "node_modules bower_components .pnpm-store .yarn .next .nuxt .svelte-kit .angular .astro \
    .docusaurus .expo .output .parcel-cache .turbo .vite .nyc_output coverage \
    __pycache__ .venv venv .tox .nox .eggs *.egg-info .hypothesis .ipynb_checkpoints htmlcov \
    target build _build .build dist dist-newstyle obj cmake-build-* CMakeFiles bazel-* zig-out .stack-work \
    .gradle .dart_tool Pods DerivedData .terraform .direnv .idea .cache *_cache *-cache";
const FILES: &str = "*.pyc *.pyo *.o *.obj *.a *.so *.dylib *.class *.d *.gcda *.gcno *.profraw *.tsbuildinfo \
    .eslintcache .stylelintcache .coverage .coverage.* .DS_Store *.swp *.swo";
/// A folder with one of these files is a cache or a Python environment, whatever its name.
const TAG_FILES: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt"];

pub(super) fn is_cache(name: &[u8], on_disk: &Path, is_folder: bool) -> bool {
    let name = name.to_str_lossy();
    let is_among = |patterns: &str| {
        patterns
            .split_whitespace()
            .any(|pattern| text::matches(pattern, &name))
    };
    if is_folder {
        is_among(FOLDERS) || TAG_FILES.iter().any(|tag| on_disk.join(tag).exists())
    } else {
        is_among(FILES)
    }
}
