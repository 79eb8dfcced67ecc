if uses bun bun.lock bun.lockb bunfig.toml; then shim bun; fi
