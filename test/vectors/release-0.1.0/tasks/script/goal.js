export const goal = 10;
