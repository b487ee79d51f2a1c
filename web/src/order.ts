/** Which cases are listed, and in what order. It is kept in the address, so that a reload or a link keeps it. */

import { type Line, readerName } from "./api.ts";
import { isDeclined, plainName, STATUS } from "./words.ts";

/** A label that the model gives less than this is in doubt. */
const DOUBTFUL = 0.5;

const isAnswered = (line: Line): boolean => line.job !== "unread" && line.job !== "failed";

export const FILTERS = {
  All: () => true,
  Wrong: (line) => line.wrong === true,
  "Doubtful labels": (line) => line.job === "held_out" && (line.label_probability ?? 1) < DOUBTFUL,
  Uncertain: (line) => line.status === "uncertain",
  Declined: isDeclined,
  Unreadable: (line) => line.job === "failed",
  Confident: (line) => line.status === "confident",
  Disputed: (line) => line.readers.some((verdict) => verdict.agrees === false),
  "Not reviewed": (line) => isAnswered(line) && !line.hidden && line.readers.length === 0,
  "Left for me": (line) =>
    isAnswered(line) &&
    plainName(readerName()) !== "" &&
    line.readers.every(({ reader }) => plainName(reader) !== plainName(readerName())),
} satisfies Record<string, (line: Line) => boolean>;

/** The unreadable; the wrong, and among them the surest first; the declined; then the rest from the least sure. */
function urgency(line: Line): number {
  if (line.job === "failed") return -2;
  if (line.wrong) return -(line.confidence ?? 0);
  return isDeclined(line) ? 0.5 : (line.status === "confident" ? 3 : 1) + (line.confidence ?? 0);
}

export const SORTS = {
  urgency,
  Case: (line) => line.case,
  Folder: (line) => line.folder,
  Patient: (line) => line.patient,
  Status: (line) => line.status ?? "",
  Call: (line) => line.call ?? "",
  Estimate: (line) => line.estimate?.value ?? Number.MAX_VALUE,
  Likeliest: (line) => (isDeclined(line) ? "" : (line.prediction ?? "")),
  Confidence: (line) => (isDeclined(line) ? -1 : (line.confidence ?? -1)),
  Label: (line) => line.label,
  Doubt: (line) => line.label_probability ?? 2,
  Readers: (line) => line.readers.map((verdict) => verdict.label).join(),
} satisfies Record<string, (line: Line) => string | number>;

export interface Choice {
  filter: keyof typeof FILTERS;
  folder: string | null;
  words: string;
  sort: keyof typeof SORTS;
  descending: boolean;
}

const USUAL: Choice = { filter: "All", folder: null, words: "", sort: "urgency", descending: false };
export const choice = { ...USUAL };

/** The lines as they were last listed, and the key of the case that was last opened. */
export const browsing = { all: [] as Line[], listed: [] as string[], visited: "" };

/** Whatever of the choice is not as usual, to follow a view's name in the address. */
export function choiceQuery(): string {
  const changed = Object.entries(choice).filter(([name, value]) => value !== USUAL[name as keyof Choice]);
  const query = new URLSearchParams(changed.map(([name, value]) => [name, String(value)])).toString();
  return query && `?${query}`;
}

export function readChoice(query: string): void {
  const given = new URLSearchParams(query);
  const oneOf = <Names extends object>(names: Names, name: string): keyof Names | undefined =>
    (Object.keys(names) as (keyof Names)[]).find((known) => known === given.get(name));
  choice.filter = oneOf(FILTERS, "filter") ?? USUAL.filter;
  choice.sort = oneOf(SORTS, "sort") ?? USUAL.sort;
  choice.folder = given.get("folder");
  choice.words = given.get("words") ?? "";
  choice.descending = given.has("descending");
}

export function statusText({ status, job, is_scan, hidden, readers }: Line): string {
  if (job === "failed") return "Unreadable";
  if (job === "unread") return is_scan ? "Needs a seed" : "Not diagnosed";
  if (hidden) return readers.length > 0 ? "Read" : "To read";
  return status ? STATUS[status] : "";
}

/** A word must not follow a letter, or "SCLC" would find NSCLC. */
const wordPattern = (word: string): RegExp =>
  new RegExp((/^\p{L}/u.test(word) ? "(?<!\\p{L})" : "") + word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu");

/** The lines in the chosen folder that have all the words typed. */
export function matching(lines: Line[]): Line[] {
  const patterns = choice.words.split(/\s+/).map(wordPattern);
  return lines.filter((line) => {
    const likeliest = !isDeclined(line) && line.prediction;
    const parts = [line.case, line.patient, line.label, line.call, likeliest, line.status, statusText(line)];
    const text = [...parts, line.estimate?.risk_group].filter(Boolean).join(" ");
    return (choice.folder ?? line.folder) === line.folder && patterns.every((pattern) => pattern.test(text));
  });
}

/** The same for the cases of one patient in one folder. */
export const patientKey = ({ folder, patient, key }: Line): string =>
  patient ? `${folder}/${patient.toLowerCase()}` : `/${key}/`;

const collator = new Intl.Collator("en-GB", { numeric: true });

/** In the usual order, a patient's cases follow the first of them. */
export function arrange(lines: Line[]): Line[] {
  const compare = (one: Line, other: Line): number => {
    const [a, b] = [one, other].map<string | number>(SORTS[choice.sort]);
    return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b));
  };
  let shown = matching(lines).filter(FILTERS[choice.filter]);
  shown.sort((one, other) => (choice.descending ? -1 : 1) * compare(one, other));
  if (choice.sort === "urgency") {
    const patients = new Map(shown.map((line) => [patientKey(line), [] as Line[]]));
    for (const line of shown) patients.get(patientKey(line))?.push(line);
    shown = [...patients.values()].flat();
  }
  browsing.all = lines;
  browsing.listed = shown.map((line) => line.key);
  return shown;
}
