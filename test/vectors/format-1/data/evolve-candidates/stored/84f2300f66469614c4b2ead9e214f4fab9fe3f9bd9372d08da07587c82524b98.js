export const value = () => 0.82 / 1;
