export const value = () => 0.25 / 1;
