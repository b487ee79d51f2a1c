/** The list of keyboard shortcuts. */

import { h } from "./dom.ts";

const KEYS = [
  ["N  P", "next and previous case"],
  ["Esc", "all cases"],
  ["A", "agree"],
  ["+  −  0", "zoom in, out, and to fit"],
];
const SCAN_KEYS = [
  ["↑  ↓", "next and previous slice"],
  ["S  L", "the seed’s slice; next plane"],
  ["1  2  3", "lung, soft tissue and bone windows"],
  ["Drag", "width across, level down"],
  ["Shift drag", "move; also with the right button"],
  ["Ctrl wheel", "zoom at the pointer"],
  ["M", "Grad-CAM on or off"],
];
const SLIDE_KEYS = [
  ["Arrows", "move"],
  ["1 to 6", "go to a telling tile"],
  ["M  L", "map on or off; next layer"],
  ["[  ]", "opacity"],
  ["D  O", "dropped tiles; annotations"],
];

export function keys(isScan: boolean): HTMLElement {
  const entries = [...KEYS, ...(isScan ? SCAN_KEYS : SLIDE_KEYS)].flatMap(([key, action]) => [
    h("dt", "", key),
    h("dd", "", action),
  ]);
  return h("details", "keys", h("summary", "", "Keyboard"), h("dl", "", ...entries));
}
