//! Telling caches and build output from other ignored files. A tool can make them again, and they change all the
//! time, so they are neither copied nor reported, but for `Index::handwritten`.
//! Nothing counts as a cache unless git ignores it.

use std::path::Path;

use bstr::ByteSlice;

use crate::sys::text;
use crate::tree::version::split;

/// A name may start or end with `*`.
const FOLDERS: &str = "node_modules bower_components .pnpm-store .yarn .next .nuxt .svelte-kit .angular .astro \
    .docusaurus .expo .output .parcel-cache .turbo .vite .nyc_output \
    __pycache__ .venv .tox .nox .eggs *.egg-info .hypothesis .ipynb_checkpoints htmlcov \
    _build .build dist-newstyle cmake-build-* CMakeFiles bazel-* zig-out .stack-work \
    .gradle .dart_tool Pods DerivedData .terraform .direnv .idea .cache *_cache *-cache";
/// Those of [`FOLDERS`] that an install makes, and no build.
const INSTALLED: &str = "node_modules bower_components .yarn .venv Pods .terraform";
/// People give these names to their own folders too. They count only at the top, or beside one of [`MANIFESTS`].
const OUTPUT_FOLDERS: &str = "build dist target obj coverage venv";
const MANIFESTS: &str = "package.json Cargo.toml pyproject.toml setup.py Makefile CMakeLists.txt meson.build \
    pom.xml build.gradle build.gradle.kts build.sbt go.mod mix.exs pubspec.yaml conf.py";
const FILES: &str = "*.pyc *.pyo *.o *.a *.so *.dylib *.class *.d *.gcda *.gcno *.profraw *.tsbuildinfo \
    .eslintcache .stylelintcache .coverage .coverage.* .DS_Store *.swp *.swo";
/// A folder with one of these files is a cache or a Python environment, whatever its name.
const TAG_FILES: &str = "CACHEDIR.TAG pyvenv.cfg CMakeCache.txt project.assets.json";

/// `path` is from the top of the tree.
pub(in crate::tree) fn is_cache(path: &[u8], on_disk: &Path, is_folder: bool) -> bool {
    if !is_folder {
        return has_name(path, FILES);
    }
    let is_in_project = || {
        !path.contains(&b'/')
            || on_disk
                .parent()
                .is_some_and(|parent| holds(parent, MANIFESTS))
    };
    has_name(path, FOLDERS)
        || holds(on_disk, TAG_FILES)
        || (has_output_name(path) && is_in_project())
}

/// Whether the name is that of a folder of installed packages.
pub(in crate::tree) fn is_install(path: &[u8]) -> bool {
    has_name(path, INSTALLED)
}

/// Whether work may depend on an ignored path, as on `.env`, or on a cache of what was installed.
pub(in crate::tree) fn may_be_needed(path: &[u8], on_disk: &Path) -> bool {
    is_install(path) || holds(on_disk, "pyvenv.cfg") || !is_cache(path, on_disk, on_disk.is_dir())
}

/// Whether the folder may be build output or someone's work, for all that its name says.
pub(super) fn has_output_name(path: &[u8]) -> bool {
    has_name(path, OUTPUT_FOLDERS)
}

fn has_name(path: &[u8], patterns: &str) -> bool {
    let name = split(path).1.to_str_lossy();
    patterns
        .split_whitespace()
        .any(|pattern| text::matches(pattern, &name))
}

fn holds(folder: &Path, files: &str) -> bool {
    files
        .split_whitespace()
        .any(|file| folder.join(file).exists())
}
