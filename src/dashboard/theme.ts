import { createContext } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";

type ColorScheme = "light" | "dark";

const SHADE_COUNT = 6;
const COLOR_NAMES = ["accent", "wash", "text", "muted", "line", "edge", "card", "bad", "gold"] as const;
const THEME_KEY = "evolve-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** The style sheet's colors, for drawing on a canvas. */
export type Theme = Record<(typeof COLOR_NAMES)[number], string> & { shades: string[]; font: string };

export const ThemeContext = createContext<Theme>(undefined!);

/** Uses the system's color scheme until the user selects one. */
export function useThemeSwitch(): [theme: Theme, otherScheme: ColorScheme, switchTheme: () => void] {
  const [scheme, setScheme] = useState(getCurrentScheme);
  useEffect(() => prefersDark.addEventListener("change", () => setScheme(getCurrentScheme())), []);
  const otherScheme = scheme === "dark" ? "light" : "dark";
  const switchTheme = (): void => {
    localStorage.setItem(THEME_KEY, otherScheme);
    setScheme(otherScheme);
  };
  return [useMemo(() => applyScheme(scheme), [scheme]), otherScheme, switchTheme];
}

function getCurrentScheme(): ColorScheme {
  return (localStorage.getItem(THEME_KEY) as ColorScheme | null) ?? (prefersDark.matches ? "dark" : "light");
}

function applyScheme(scheme: ColorScheme): Theme {
  document.documentElement.dataset.theme = scheme;
  const style = getComputedStyle(document.body);
  const readVariable = (name: string): string => style.getPropertyValue(`--${name}`).trim();
  return {
    ...Object.fromEntries(COLOR_NAMES.map((name) => [name, readVariable(name)])),
    shades: Array.from({ length: SHADE_COUNT }, (_, shade) => readVariable(`shade-${shade}`)),
    font: `11px ${style.fontFamily}`,
  } as Theme;
}

/** Maps a score to a shade by its rank among the distinct `scores`, so outliers and plateaus do not distort the scale. */
export function createShadeScale(scores: number[]): (score: number) => number {
  const sorted = Float64Array.from(new Set(scores)).sort();
  const thresholds = Array.from(
    { length: SHADE_COUNT - 1 },
    (_, step) => sorted[Math.floor(((step + 1) * sorted.length) / SHADE_COUNT)]!,
  );
  return (score) => thresholds.findLastIndex((threshold) => score >= threshold) + 1;
}
