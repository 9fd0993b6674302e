export const value = () => 0.3 / 1;
