// The boundaries are wrong, so many tests fail.
export function letter(mark: number): string {
  if (mark >= 80) return "A";
  if (mark >= 68) return "B";
  if (mark >= 55) return "C";
  return mark >= 40 ? "D" : "F";
}
