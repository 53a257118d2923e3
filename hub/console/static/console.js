// What every page needs: asking before a form is sent, showing that it is on its way, and failures of htmx requests.
const trouble = document.getElementById("trouble");

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  else if (!event.defaultPrevented && "slow" in event.target.dataset) event.submitter?.setAttribute("aria-busy", "true");
});
document.addEventListener("htmx:before:request", () => trouble.replaceChildren());
document.addEventListener("htmx:error", (event) => {
  if (event.detail.error instanceof TypeError) trouble.textContent = trouble.dataset.offline;
});
trouble.addEventListener("click", () => trouble.replaceChildren());
