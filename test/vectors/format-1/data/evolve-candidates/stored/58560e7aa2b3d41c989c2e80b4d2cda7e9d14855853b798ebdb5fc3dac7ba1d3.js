export const value = () => 1.49 / 1;
