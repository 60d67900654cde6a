// On a phone, the theme leaves the Contents drawer open over the section that was chosen in it.
document.addEventListener("click", event => {
  event.target.closest("dialog a[href^='#']")?.closest("dialog").close();
});

// After Back from a link within the page, Tab must go on from that link, not from the top.
document.addEventListener("click", event => {
  const link = event.target.closest("article a[href^='#']");
  if (link) history.replaceState({ linkIndex: [...document.links].indexOf(link) }, "");
});
window.addEventListener("popstate", event => {
  const link = document.links[event.state?.linkIndex];
  // The browser resets the focus after this event.
  if (link) setTimeout(() => link.focus({ preventScroll: true }));
});

// MyST-NB gives every fold the same label, which hides its own title from a screen reader.
document.addEventListener("DOMContentLoaded", () => {
  for (const summary of document.querySelectorAll("details.hide > summary"))
    summary.removeAttribute("aria-label");
});
