#include <vector>

#include "close_pairs.hpp"

// Exits with 1 on a wrong answer, however fast it is.
int main() {
  constexpr auto side = 90uz;
  std::vector<Point> points;
  // A square lattice in scrambled order, in which only horizontal and vertical neighbors are close.
  for (auto i = 0uz; i < side * side; ++i) {
    const auto cell = i * 7919 % (side * side);
    points.push_back({static_cast<int>(cell / side * 100), static_cast<int>(cell % side * 100)});
  }
  return count_close_pairs(points, 120) == 2 * side * (side - 1) ? 0 : 1;
}
