export const value = () => 1.7 / 1;
