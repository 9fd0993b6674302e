#pragma once

#include <cstddef>
#include <span>

struct Point {
  int x;
  int y;
};

// Counts the unordered pairs of points that are at most `radius` apart. Coordinates and `radius` are within
// one million of zero, and `radius` is not negative.
std::size_t count_close_pairs(std::span<const Point> points, int radius);
