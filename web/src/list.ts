/** The case list. */

import { ask, type Line, type Listing } from "./api.ts";
import { bar, type Child, fill, h, onKeys, select } from "./dom.ts";
import { caseLink, cautions, header, listLink } from "./frame.ts";
import {
  arrange,
  browsing,
  type Choice,
  choice,
  FILTERS,
  matching,
  patientKey,
  type SORTS,
  statusText,
} from "./order.ts";
import { nameField } from "./reader.ts";
import { chance, count, estimated, isDeclined, ofPatient } from "./words.ts";

const ROWS_AT_ONCE = 500;
const REFRESH_MS = 3000;
const BLIND = "A blind reading: each answer is hidden until you have given your verdict.";
const JOBS = {
  held_out: "held out in training",
  test: "test",
  diagnosis: "diagnoses",
  unread: "diagnoses",
  failed: "diagnoses",
};

type Column = Exclude<keyof typeof SORTS, "urgency">;
const none = (): Child => h("span", "none", "–");

const CELLS: Record<Column, (line: Line) => Child[]> = {
  Case: (line) => [h("a", { href: caseLink(line.key) }, line.case)],
  Folder: (line) => [line.folder],
  Patient: (line) => [line.patient],
  Status: (line) => [
    h("span", line.status ? `key ${line.status}` : line.job === "failed" ? "warning" : "", statusText(line)),
  ],
  Call: (line) => [line.call ? h("b", "", line.call) : none()],
  Estimate: (line) => [line.estimate ? h("b", "", estimated(line.estimate)) : none()],
  Likeliest: (line) => [(!isDeclined(line) && line.prediction) || none()],
  Confidence: ({ confidence, ...line }) =>
    confidence === null || isDeclined(line) ? [none()] : [bar(confidence), h("span", "chance", chance(confidence))],
  Label: (line) => [line.label, line.wrong && h("span", "tag wrong", "likeliest wrong")],
  Doubt: (line) => [line.label_probability === null ? none() : `label ${chance(line.label_probability)}`],
  Readers: (line) =>
    line.readers.map(({ reader, label, agrees }) =>
      h("span", agrees === false ? "tag wrong" : "tag", `${reader}: ${agrees ? "agrees" : label}`),
    ),
};

/** Those that say something about these cases. */
function columns(lines: Line[]): Column[] {
  const needed: Partial<Record<Column, boolean>> = {
    Folder: lines.some((line) => line.folder !== lines[0]?.folder),
    Patient: lines.some((line) => line.patient && line.patient !== line.case),
    Status: lines.some(statusText),
    Call: lines.some((line) => line.status && line.prediction),
    Estimate: lines.some((line) => line.estimate),
    Likeliest: lines.some((line) => line.prediction),
    Confidence: lines.some((line) => line.confidence !== null),
    Label: lines.some((line) => line.label),
    Doubt: choice.filter === "Doubtful labels",
  };
  return (Object.keys(CELLS) as Column[]).filter((column) => needed[column] ?? true);
}

function exports(lines: Line[]): Child[] {
  const folders = [...new Set(lines.filter((line) => line.readers.length).map((line) => line.folder))];
  return folders.map((folder) => {
    const own = lines.filter((line) => line.folder === folder);
    const link = (text: string, query: Record<string, string>): HTMLElement => {
      const href = `api/readers.csv?${new URLSearchParams({ folder, ...query })}`;
      return h("a", { href, download: "predictions_with_readers.csv" }, text);
    };
    // `score` needs labels, and new diagnoses have none.
    const readers = new Set(
      own.some((line) => line.label) ? [] : own.flatMap((line) => line.readers.map((v) => v.reader)),
    );
    const asLabels = [...readers].flatMap((labels) => [" · ", link(`with ${labels}’s as the labels`, { labels })]);
    return h("p", "note", link(`Export the verdicts${folder && ` in ${folder}`} as CSV`, {}), ...asLabels);
  });
}

export function showList(first: Listing, signal: AbortSignal): void {
  let listing = first;
  let limit = Math.max(ROWS_AT_ONCE, browsing.listed.indexOf(browsing.visited) + 1);
  const filters = h("div", "filters");
  const results = h("div", "");
  const choose = (change: Partial<Choice>): void => {
    Object.assign(choice, change);
    history.replaceState(null, "", listLink());
    draw();
  };
  const button = (text: string, isOn: boolean, onclick: () => void, ...more: Child[]): HTMLElement =>
    h("button", { name: text, ariaPressed: String(isOn), onclick }, text, ...more);
  const heading = (column: Column): HTMLElement => {
    const isOn = choice.sort === column;
    const ariaSort = isOn ? (choice.descending ? "descending" : "ascending") : null;
    const onclick = (): void => choose({ sort: column, descending: isOn && !choice.descending });
    return h("th", { className: column.toLowerCase(), ariaSort }, h("button", { name: column, onclick }, column));
  };

  function draw(): void {
    const focused = document.activeElement?.matches("main button") && document.activeElement.getAttribute("name");
    const [among, lines, shown] = [matching(listing.cases), arrange(listing.cases), columns(listing.cases)];
    const chips = (Object.keys(FILTERS) as (keyof typeof FILTERS)[]).map((filter) => {
      const cases = among.filter(FILTERS[filter]).length;
      const isOn = filter === choice.filter;
      const sort = filter === "Doubtful labels" ? "Doubt" : choice.sort === "Doubt" ? "urgency" : choice.sort;
      const apply = (): void => choose({ filter, sort, descending: choice.descending && sort === choice.sort });
      return (cases > 0 || isOn) && button(filter, isOn, apply, h("small", "", count(cases)));
    });
    const byUrgency = (): void => choose({ sort: "urgency", descending: false });
    fill(filters, ...chips, h("span", "gap"), button("Wrong and doubtful first", choice.sort === "urgency", byUrgency));
    const row = (line: Line, place: number): Child[] => {
      const cells = shown.map((column) => h("td", column.toLowerCase(), ...CELLS[column](line)));
      const onclick = (event: MouseEvent): void => {
        if (!(event.target instanceof HTMLAnchorElement)) location.hash = caseLink(line.key);
      };
      const before = lines[place - 1];
      const isGrouped = line.patient_answer && ["urgency", "Patient"].includes(choice.sort);
      const startsPatient = isGrouped && (!before || patientKey(before) !== patientKey(line));
      const answer = line.patient_answer && `Patient ${line.patient}: ${ofPatient(line.patient_answer)}`;
      const className = [line.key === browsing.visited && "visited", isGrouped && "grouped"].filter(Boolean).join(" ");
      return [
        startsPatient && h("tr", "patient-answer", h("th", { colSpan: shown.length }, answer)),
        h("tr", { className, onclick }, ...cells),
      ];
    };
    const more = (): void => {
      limit += ROWS_AT_ONCE;
      draw();
    };
    const body = h("tbody", "", ...lines.slice(0, limit).flatMap(row));
    fill(
      results,
      cautions("Some results cannot be read", listing.problems),
      ...(listing.blind ? [h("p", "note", BLIND)] : exports(listing.cases)),
      h("div", "wide", h("table", "cases", h("thead", "", h("tr", "", ...shown.map(heading))), body)),
      lines.length === 0 && h("p", "empty", listing.cases.length ? "No case matches." : "There are no cases yet."),
      lines.length > limit && h("p", "", button(`Show more of the other ${count(lines.length - limit)}`, false, more)),
    );
    if (focused) document.getElementsByName(focused)[0]?.focus();
  }

  const oninput = (): void => choose({ words: search.value });
  const search = h("input", { type: "search", ariaLabel: "Search", placeholder: "Case, class or status", oninput });
  search.value = choice.words;
  // No folder's name is a slash.
  const folders = [...new Map(listing.cases.map(({ folder, job }) => [folder, `${folder || "."} (${JOBS[job]})`]))];
  const chooseFolder = (folder: string): void => choose({ folder: folder === "/" ? null : folder });
  const folder =
    folders.length > 1 && select("Folder", [["/", "All folders"], ...folders], choice.folder ?? "/", chooseFolder);
  const changeReader = (): void => {
    draw();
    if (listing.blind) refresh();
  };

  document.title = "Cases · lungscope";
  document.body.className = "list";
  fill(
    document.body,
    header(listing.synthetic, listing.watching && h("a", { href: "#room" }, "Room screen")),
    h("main", "", h("div", "title", h("h1", "", "Cases"), folder, nameField(changeReader), search), filters, results),
  );
  draw();
  results.querySelector<HTMLElement>(".visited a")?.focus();

  const step = (by: number) => (): void => {
    const links = [...results.querySelectorAll<HTMLElement>("tbody a")];
    links[links.indexOf(document.activeElement as HTMLElement) + by]?.focus();
  };
  onKeys(signal, { "/": () => search.focus(), ArrowDown: step(1), ArrowUp: step(-1) });
  async function refresh(): Promise<void> {
    const fresh = await ask<Listing>("api/cases", signal).catch(() => listing);
    if (JSON.stringify(fresh) === JSON.stringify(listing)) return;
    listing = fresh;
    draw();
  }
  if (!listing.watching) return;
  const timer = setInterval(refresh, REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
}
