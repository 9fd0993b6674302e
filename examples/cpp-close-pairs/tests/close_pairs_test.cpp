#include "close_pairs.hpp"

#include <cstdio>
#include <vector>

struct TestCase {
  const char* name;
  std::vector<Point> points;
  int radius;
  std::size_t expected;
};

int main() {
  const TestCase test_cases[] = {
      {"no points", {}, 5, 0},
      {"a distance equal to the radius", {{0, 0}, {3, 4}}, 5, 1},
      {"a distance just above the radius", {{0, 0}, {5, 1}}, 5, 0},
      {"duplicates with a zero radius", {{1, 1}, {1, 1}, {1, 1}, {1, 2}}, 0, 3},
      {"negative coordinates", {{-1, -1}, {1, 1}, {-4, -1}, {9, -9}}, 3, 2},
      {"extreme coordinates", {{-1'000'000, 0}, {0, 0}, {1'000'000, 1}}, 1'000'000, 1},
  };
  int status = 0;
  for (const auto& [name, points, radius, expected] : test_cases) {
    const auto actual = count_close_pairs(points, radius);
    if (actual == expected) continue;
    std::printf("FAIL: %s: expected %zu, got %zu\n", name, expected, actual);
    status = 1;
  }
  return status;
}
