//! The end-to-end tests, a module for each topic. They are one binary, as each further one would
//! link the SDK again.

mod access;
mod adoption;
mod aws_limits;
mod bad_input;
mod command_line;
mod copies;
mod decisions;
mod doctor;
mod emulator;
mod feed;
mod fuzzed;
mod gateway;
mod history;
mod joins;
mod later_releases;
mod linearizability;
mod listings;
mod messaging;
mod personal_data;
mod postgres;
mod rebuilds;
mod relay;
mod released_claims;
mod released_code;
mod running_sum;
mod scenario;
mod service;
mod simulation;
mod stored_format;
mod tables;
mod tally;
mod tenants;
mod tickets;
mod views;
mod writing;
