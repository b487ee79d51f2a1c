//! The API over real connections to a server of the tests' own. `web/test` covers the page and the watched folder.

mod adding;
mod cases;
mod guards;
mod lab;
mod reading;
