/** Elements are made here and nowhere from markup, so that every name and label stays text. */

export type Child = Node | string | null | undefined | false;
type Properties<T> = Partial<Omit<T, "style" | "innerHTML" | "outerHTML">> & { style?: string };

const present = (children: Child[]): (Node | string)[] => children.filter((child): child is Node | string => !!child);

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  classOrProperties: string | Properties<HTMLElementTagNameMap[Tag]>,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  element.append(...present(children));
  if (typeof classOrProperties !== "string") Object.assign(element, classOrProperties);
  else if (classOrProperties) element.className = classOrProperties;
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...present(children));
}

export function section(heading: string, ...children: Child[]): HTMLElement {
  return h("section", "", h("h2", "", heading), ...children);
}

export function bar(share: number): HTMLElement {
  return h("span", "bar", h("span", { style: `width:${(100 * share).toFixed(1)}%` }));
}

export function select(label: string, options: [string, string][], value: string, change: (value: string) => void) {
  const choices = options.map(([value, text]) => h("option", { value }, text));
  const element = h("select", { ariaLabel: label, value }, ...choices);
  let isByPointer = false;
  element.onpointerdown = element.onkeydown = (event: Event) => {
    isByPointer = event.type === "pointerdown";
  };
  element.onchange = () => {
    // It keeps the focus while it is typed in, or the next letter would be taken for a shortcut.
    if (isByPointer) element.blur();
    change(element.value);
  };
  return element;
}

/** Calls the action of each key that is pressed outside a text field, until `signal` ends the view. */
export function onKeys(signal: AbortSignal, actions: Record<string, () => void>): void {
  const press = (event: KeyboardEvent): void => {
    const target = event.target as HTMLElement;
    const takesArrows = event.key.startsWith("Arrow") && target.matches("input");
    const isTyping = target.matches("input[type=text], input[type=search], input[type=number], select");
    if (isTyping && event.key === "Escape") target.blur();
    const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || isTyping || takesArrows || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
  addEventListener("keydown", press, { signal });
}

/** Three buttons, each also with its key. */
export function zoomButtons(signal: AbortSignal, closer: () => void, further: () => void, whole: () => void): Child[] {
  onKeys(signal, { "+": closer, "=": closer, "-": further, "0": whole });
  const button = (text: string, title: string, onclick: () => void): HTMLElement =>
    h("button", { title, ariaLabel: title, onclick }, text);
  return [button("+", "Zoom in", closer), button("−", "Zoom out", further), button("Fit", "Fit to the view", whole)];
}

/** Calls `draw` with a cleared canvas that fits its place, in the screen's own pixels. */
export function paint(canvas: HTMLCanvasElement, draw: (context: CanvasRenderingContext2D) => void): void {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context?.reset();
  if (context) draw(context);
}

/** Shows the present view afresh. */
export const reload = (): void => void dispatchEvent(new Event("hashchange"));
