export const value = () => 0.552 / 1;
