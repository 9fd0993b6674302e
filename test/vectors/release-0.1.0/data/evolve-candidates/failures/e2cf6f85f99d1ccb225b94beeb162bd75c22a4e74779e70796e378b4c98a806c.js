export function value() {
  for (;;);
}
