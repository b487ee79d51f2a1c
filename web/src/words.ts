/** The reports' own wording. */

import type { Answer, Estimate, PatientAnswer, Status } from "./api.ts";

export const STATUS: Record<Status, string> = {
  confident: "Confident",
  uncertain: "Uncertain",
  inadequate: "Inadequate",
  out_of_scope: "Out of scope",
  estimated: "Estimate",
};

type Called = Pick<Answer, "status" | "call" | "prediction"> & { estimate?: Estimate | null };

export const isDeclined = ({ status }: Called): boolean => status === "inadequate" || status === "out_of_scope";
export const capital = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);
export const count = (number: number): string => number.toLocaleString("en-GB");
export const sentence = (cause: unknown): string =>
  (cause instanceof Error ? cause.message : String(cause)).replace(/\.?$/, ".");

/** Rounded down and never certain, so that 89.9% does not read as the 90% that a call needs. */
export function chance(probability: number): string {
  const percent = 100 * probability + 1e-4;
  return percent < 1 ? "<1%" : percent >= 99.5 ? ">99%" : `${Math.floor(percent)}%`;
}

/** Rounded down, so that 19.96% does not read as the 20% that makes grade 3. */
export const share = (part: number): string => `${(Math.floor(1000 * part + 1e-9) / 10).toFixed(1)}%`;

export const rounded = (value: number): string => String(Number(value.toPrecision(3))).replace("-", "−");

export function estimated({ value, interval, risk_group }: Estimate): string {
  if (risk_group) return `${capital(risk_group)} risk (relative hazard ${Math.exp(value).toFixed(2)})`;
  return interval ? `${rounded(value)} (${interval.map(rounded).join(" to ")})` : rounded(value);
}

export function ofPatient({ cases, cases_agree, status, call }: PatientAnswer): string {
  const doubt = status && status !== "confident" ? `, ${STATUS[status].toLowerCase()}` : "";
  return `${call ?? "no call"}${doubt}, from ${cases} cases${cases_agree ? "" : " that disagree"}`;
}

/** Names that differ only in case and punctuation are one reader's, as on the server. */
export const plainName = (name: string): string => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");

export function headline({ status, call, prediction, estimate }: Called): string {
  if (status === "estimated" && estimate) return estimated(estimate);
  if (status === "inadequate") return "No diagnosis: too little material";
  if (status === "out_of_scope") return "No diagnosis: unlike the training cases";
  return capital(status ? (call ?? "No diagnosis: the model cannot decide") : (prediction ?? "No result yet"));
}

export function ago(seconds: number): string {
  if (seconds < 60) return "just now";
  if (seconds < 5400) return `${Math.round(seconds / 60)} min ago`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} hours ago` : `${Math.round(seconds / 86_400)} days ago`;
}
