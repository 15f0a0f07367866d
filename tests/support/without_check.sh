#!/bin/bash
# Stands in for the C suites in a build without Check.
printf '1..1\nok 1 - the C suites # SKIP they need Check (Debian: check); configure --with-check\n'
