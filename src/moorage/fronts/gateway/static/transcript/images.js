// Images in a transcript. Only one that is given whole is shown, since the page loads nothing from elsewhere.

import { button, fill, h } from "../base/dom.js";

const INLINE = /^data:image\/(?:png|jpeg|gif|webp);base64,/;

/** A click shows it at its full size. */
export function picture(src, alt) {
  if (!INLINE.test(src)) return h("span.chip", "image");
  const element = button(h("img", { src, alt }), () => setLarge(element.ariaPressed !== "true"), ".picture");
  const setLarge = (isLarge) => element.setAttribute("aria-pressed", isLarge);
  setLarge(false);
  return element;
}

/** A place for an image that is fetched when it comes into sight. `fetch` gives its `url`. */
export function laterPicture(fetch, alt) {
  const place = h("span.later");
  const load = () =>
    fetch().then(
      ({ url }) => place.replaceWith(picture(url, alt)),
      (error) => fill(place, h("span.faint", error.message), button("Load the image", load, ".quiet")),
    );
  const sight = new IntersectionObserver((entries) => {
    if (!entries.some((each) => each.isIntersecting)) return;
    sight.disconnect();
    load();
  });
  sight.observe(place);
  return place;
}
