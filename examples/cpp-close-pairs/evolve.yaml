sources: src/close_pairs.cpp
context: [include/close_pairs.hpp, bench.cpp]
setup_command: cmake --fresh -S . -B build -DCMAKE_BUILD_TYPE=Release
build_command: cmake --build build
check_command: ctest --test-dir build --output-on-failure
eval_command: build/bench
metric: cpu_time
