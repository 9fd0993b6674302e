// The search changes only the code between the two markers.
// EVOLVE-BLOCK-START
export function force(gap: number, speed: number): number {
  return 0.5 * gap - 0.1 * speed;
}
// EVOLVE-BLOCK-END
