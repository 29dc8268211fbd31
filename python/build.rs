fn main() {
    // So that plain `cargo build` links on macOS too, as maturin's does.
    pyo3_build_config::add_extension_module_link_args();
}
