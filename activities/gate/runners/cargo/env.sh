if uses cargo Cargo.toml; then shim cargo; fi
