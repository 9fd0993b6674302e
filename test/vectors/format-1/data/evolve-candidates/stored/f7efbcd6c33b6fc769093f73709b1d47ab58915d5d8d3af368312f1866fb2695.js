export const value = () => 0.46 / 1;
