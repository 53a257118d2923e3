// What every page needs: asking before a form is sent, showing that it is on its way, and failures of htmx requests.
const trouble = document.getElementById("trouble");
const busy = (form, state) => form.querySelector(":scope > [type=submit]")?.setAttribute("aria-busy", state);

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  else busy(event.target, true);
});
document.addEventListener("htmx:before:request", () => trouble.replaceChildren());
document.addEventListener("htmx:finally:request", ({ target, detail }) => {
  if (!target.matches?.("form")) return;
  busy(target, false);
  if (detail.ctx.response?.status === 200) target.reset();
  document.querySelector("main :is([role=alert], [role=status], #connection)")?.scrollIntoView({ block: "center" });
});
document.addEventListener("htmx:error", (event) => {
  if (event.detail.error instanceof TypeError) trouble.textContent = trouble.dataset.offline;
});
trouble.addEventListener("click", () => trouble.replaceChildren());
