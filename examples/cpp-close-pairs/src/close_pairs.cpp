#include "close_pairs.hpp"

#include <cmath>

std::size_t count_close_pairs(std::span<const Point> points, int radius) {
  auto count = 0uz;
  for (auto i = 0uz; i < points.size(); ++i) {
    for (auto j = 0uz; j < points.size(); ++j) {
      const double dx = points[i].x - points[j].x;
      const double dy = points[i].y - points[j].y;
      if (i != j && std::sqrt(dx * dx + dy * dy) <= radius) ++count;
    }
  }
  return count / 2;
}
