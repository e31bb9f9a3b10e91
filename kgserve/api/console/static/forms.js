// For each form's id, the function that turns its fields into a request: { body, confirmation, nextHash }.
// A function rejects the input with setCustomValidity.

export const FORM_READERS = { start: readExperimentForm, placement: readPlacementForm, compare: readComparisonForm };

function readExperimentForm({ title, share, control, challenger, sources }) {
  const checkedSources = [...sources].filter((checkbox) => checkbox.checked);
  const externalCount = [control, challenger].filter((select) => select.value === "external").length;
  challenger.setCustomValidity(externalCount > 1 ? "Only one arm can be your own recommender." : "");
  sources[0].setCustomValidity(checkedSources.length ? "" : "Choose at least one kind of list.");

  const percents = new Map([[control, 100 - share.valueAsNumber], [challenger, share.valueAsNumber]]);
  const arms = [...percents].map(([select, weight]) => {
    return { name: select.name, weight, kind: select.value, version: select.selectedOptions[0].dataset.version };
  });
  const confirmation = [
    `Start ${title.value}?`,
    ...[...percents].map(([select, percent]) => `${percent}% of users: ${select.selectedOptions[0].text}`),
    `Lists: ${checkedSources.map((checkbox) => checkbox.labels[0].textContent).join(", ")}`,
    externalCount ? "These lists will be empty for the users of your own recommender." : "",
  ];
  return {
    body: { name: title.value, arms, sources: checkedSources.map((checkbox) => checkbox.value) },
    confirmation: confirmation.join("\n").trim(),
    nextHash: "#experiments",
  };
}

function readPlacementForm({ title, source, k, boost, pin, other }) {
  const { form, value: name, dataset } = title;
  if (dataset.storedNames?.split(" ").includes(name)) title.setCustomValidity("A placement with this name exists.");
  const body = { source: source.value, k: k.valueAsNumber };
  const lists = [
    ...[...form.querySelectorAll("textarea")].map((area) => [area.name, area.value.split("\n").map((line) => line.trim())]),
    ...[boost, pin].map((fieldset) => [fieldset.name, [...fieldset.querySelectorAll("div")].map(readDatedRule)]),
  ];
  for (const [option, values] of lists) if (values.some(Boolean)) body[option] = values.filter(Boolean);
  try {
    Object.assign(body, JSON.parse(other.value.trim() || "{}"));
  } catch {
    other.setCustomValidity('Enter a JSON object, such as {"diversity": 0.3}.');
  }
  form.dataset.action = `placements/${encodeURIComponent(name)}`;
  return { body, nextHash: title.type === "hidden" ? undefined : `#placements?${new URLSearchParams({ name })}` };
}

function readDatedRule(row) {
  const [rule, starts_at, ends_at] = [...row.querySelectorAll("input")].map((input) => input.value.trim() || undefined);
  return rule && (starts_at || ends_at) ? { rule, starts_at, ends_at } : rule;
}

function readComparisonForm({ title, control, challenger, share }) {
  const percents = new Map([[control, 100 - share.valueAsNumber], [challenger, share.valueAsNumber]]);
  const arms = [...percents].map(([field, weight]) => ({ name: field.name, weight, kind: "placement", placement: field.value }));
  return {
    body: { name: title.value, arms },
    confirmation: `Start ${title.value}?\n${share.value}% of the users of ${control.value} get ${challenger.value}.`,
    nextHash: "#experiments",
  };
}

// A custom error blocks submission, so any edit must clear it for the form to be read again.
addEventListener("input", ({ target }) => {
  for (const field of target.form?.elements ?? []) field.setCustomValidity("");
});
