/** One case: its picture with the evidence, beside the answer. */

import { patterns, probabilities, tissue, verdict } from "./answer.ts";
import { type Answer, ask, asReader, type Case, caseAddress, type Growth, type Listing } from "./api.ts";
import { type Child, fill, h, onKeys, reload, section, select } from "./dom.ts";
import { caseLink, cautions, header, listLink } from "./frame.ts";
import { keys } from "./keys.ts";
import { markers } from "./markers.ts";
import { arrange, browsing, patientKey } from "./order.ts";
import { reader } from "./reader.ts";
import { showScan } from "./scan.ts";
import { showSlide } from "./slide.ts";
import { count, ofPatient, sentence } from "./words.ts";

const ORIGINS = {
  held_out:
    "Held out in training. The answer and the maps come from the ensemble members that were not trained on this patient.",
  test: "From a table of test predictions.",
  diagnosis: "",
  unread: "",
  failed: "",
};

/** The answer, with what follows from it. An edit of the markers or the seed replaces it for a while. */
class AnswerPanel {
  readonly call = h("div", "call");
  readonly notes = h("div", "");
  readonly numbers = h("div", "numbers");
  edited: Answer | null = null;
  private growth: Growth;

  constructor(private readonly shown: Case) {
    this.growth = shown.answer;
  }

  /** With null, the recorded answer stands. */
  show(edited: Answer | null, warning?: string): void {
    const { shown } = this;
    this.edited = edited;
    const answer = edited ?? shown.answer;
    const wrong = !edited && shown.wrong && h("span", "tag wrong", "likeliest wrong");
    const label =
      shown.label && h("p", "label", shown.estimate ? "Observed " : "Labelled ", h("b", "", shown.label), wrong);
    const origin = edited
      ? h("p", "warning", `${edited.seed ? "At the new seed" : "With the edited markers"}. This is not saved.`)
      : ORIGINS[shown.job] && h("p", "note", ORIGINS[shown.job]);
    const warnings = [answer.caveat, warning].map((text) => text && h("p", "warning", text));
    fill(this.call, placeholder(shown, edited) ?? verdict(answer, label, origin, ...warnings));
    // A pattern model's mean probabilities would pass for shares.
    const hasShares = shown.finds_patterns && !shown.hidden;
    fill(this.numbers, patterns(this.growth), !hasShares && probabilities(answer), tissue(answer));
    fill(this.notes, cautions("Bear in mind", answer.notes));
    for (const part of [this.call, this.numbers]) part.classList.remove("stale");
  }

  /** Marks the answer as that of another seed, while a new one is read. */
  markStale(): void {
    this.show(this.edited, "This is the answer at the previous seed. The new one is being read…");
    for (const part of [this.call, this.numbers]) part.classList.add("stale");
  }

  /** A cohort's table has no shares, so they come with the evidence. */
  addGrowth(growth: Growth): void {
    this.growth = growth;
    this.show(this.edited);
  }
}

/** What stands in place of an answer that is hidden, or that there is not. */
function placeholder(shown: Case, edited: Answer | null): HTMLElement | null {
  const notice = (title: string, ...more: Child[]): HTMLElement =>
    h("section", "verdict inadequate", h("h1", "", title), ...more);
  if (shown.hidden)
    return notice("Blind reading", h("p", "", "The answer is shown once you have read all of this patient's cases."));
  if (shown.job === "failed")
    return notice("This slide cannot be read", h("p", "", sentence(shown.answer.explanation)));
  if (shown.job !== "unread" || edited) return null;
  const remedy = shown.has_model
    ? "Click the lesion to place the seed."
    : "Start lungscope with --model to diagnose it.";
  return notice("No result yet", shown.has_model && !shown.is_scan ? diagnoseButton(shown) : h("p", "note", remedy));
}

function diagnoseButton(shown: Case): HTMLElement {
  const message = h("p", { className: "note", role: "status" });
  const diagnose = async (): Promise<void> => {
    const from = location.hash;
    button.disabled = true;
    fill(message, "Reading the slide…");
    const saved = await ask<{ key: string }>(`${caseAddress(shown.key)}/diagnosis`, null, {}).catch(sentence);
    button.disabled = false;
    if (typeof saved === "string") return fill(message, h("span", "warning", saved));
    if (location.hash !== from) return;
    if (saved.key === shown.key) reload();
    else location.hash = caseLink(saved.key);
  };
  const button = h("button", { onclick: diagnose }, "Diagnose");
  return h("div", "", h("p", "", button), message);
}

function seriesChooser({ key, series, chosen_series }: Case): Child {
  const options = series.map(({ id, summary }): [string, string] => [id, summary]);
  const choose = (id: string): void => {
    if (id) ask(`${caseAddress(key)}/series`, null, { series: id }).then(reload, (error) => alert(sentence(error)));
  };
  const chooser = select("Series", [["", "Choose a series…"], ...options], chosen_series ?? "", choose);
  return series.length > 0 && section("This folder has several series", chooser);
}

/** The patient's answer, and links to their other cases. */
function patientSection(shown: Case): Child {
  const others = browsing.all.filter((line) => patientKey(line) === patientKey(shown) && line.key !== shown.key);
  const links = others.flatMap((line, place) => [place > 0 && ", ", h("a", { href: caseLink(line.key) }, line.case)]);
  const answer = shown.patient_answer && h("p", "", "Together: ", h("b", "", ofPatient(shown.patient_answer)));
  return others.length > 0 && section(`Patient ${shown.patient}`, answer, h("p", "note", "Other cases: ", ...links));
}

function title(shown: Case): HTMLElement {
  const patient = shown.patient && shown.patient !== shown.case && ` · patient ${shown.patient}`;
  const report = { href: asReader(`${caseAddress(shown.key)}/report.html`), target: "_blank" };
  const link = shown.has_report && h("a", report, shown.job === "diagnosis" ? "Report" : "Cohort’s report");
  return h("p", "who", h("span", "", "Case ", h("b", "", shown.case), patient), link);
}

/** The links to the list and to the case's neighbours in it, each also with its key. */
function navigation(key: string, signal: AbortSignal): Child[] {
  const { listed } = browsing;
  const place = listed.indexOf(key);
  const [previous, next] = [-1, 1].map((by) => (place < 0 ? undefined : listed[place + by]));
  const neighbour = (key: string | undefined, text: string): HTMLElement =>
    key ? h("a", { href: caseLink(key) }, text) : h("span", "none", text);
  const go = (hash: string | undefined) => (): void => {
    if (hash) location.hash = hash;
  };
  onKeys(signal, { n: go(next && caseLink(next)), p: go(previous && caseLink(previous)), Escape: go(listLink()) });
  return [
    h("a", { href: listLink() }, "All cases"),
    neighbour(previous, "‹ Previous"),
    place >= 0 && h("span", "", `${count(place + 1)} of ${count(listed.length)}`),
    neighbour(next, "Next ›"),
  ];
}

export async function showCase(key: string, signal: AbortSignal): Promise<void> {
  if (!browsing.listed.includes(key)) arrange((await ask<Listing>("api/cases", signal)).cases);
  const shown = await ask<Case>(caseAddress(key), signal);
  signal.throwIfAborted();
  browsing.visited = key;

  const picture = h("div", "evidence");
  const lacking = h("div", "");
  const panel = new AnswerPanel(shown);
  const takesVerdict = shown.job !== "unread" && shown.job !== "failed" && shown.labels.length > 0;
  const details = h(
    "div",
    "details",
    title(shown),
    panel.call,
    seriesChooser(shown),
    lacking,
    panel.notes,
    panel.numbers,
    patientSection(shown),
    shown.markers.length > 0 && markers(shown, signal, (answer, warning) => panel.show(answer, warning)),
    keys(shown.is_scan),
  );
  const side = h("aside", "", details, takesVerdict && reader(shown, signal, () => panel.edited !== null));
  document.title = `${shown.case} · lungscope`;
  document.body.className = "case";
  fill(document.body, header(shown.synthetic, ...navigation(key, signal)), h("main", "", picture, side));
  panel.show(null);

  const needsSeries = shown.series.length > 0 && !shown.chosen_series;
  if (needsSeries || shown.job === "failed") {
    return fill(
      picture,
      h("p", "empty", needsSeries ? "Choose a series to see it." : "There is no picture of this case."),
    );
  }
  fill(lacking, cautions("Not shown", shown.lacking.map(sentence)));
  const evidence = await (shown.scan
    ? showScan(picture, shown, shown.scan, signal, panel)
    : showSlide(picture, shown, signal));
  if (shown.lacking.length === 0) fill(lacking, cautions("Not shown", evidence.notes.map(sentence)));
  if (evidence.growth && shown.job !== "diagnosis") panel.addGrowth(evidence.growth);
  // The first answer pools the tiles, so it is asked for before anyone types.
  if (evidence.has_features && shown.markers.length > 0) {
    ask(`${caseAddress(key)}/answer`, signal, { markers: {} }).catch(() => {});
  }
}
