sources: [src/count.rs, src/split.rs]
context: [src/lib.rs, src/bin/bench.rs]
build_command: cargo build --release --bin bench --test words
check_command: cargo test --release --test words
eval_command: target/release/bench
metric: wall_time
