//! Compiles the C++ frame around calls into extension libraries.

fn main() {
    const FRAME: &str = "src/extension/frame.cc";
    println!("cargo::rerun-if-changed={FRAME}");
    // deps/build.jl stamps the library with this checksum, so no older build may pass for it.
    if std::env::var_os("CARGO_FEATURE_JULIA").is_some() {
        println!("cargo::rerun-if-env-changed=NATIVEOPS_SOURCES");
    }
    cc::Build::new().cpp(true).std("c++11").opt_level(2).file(FRAME).compile("nativeops_frame");
}
