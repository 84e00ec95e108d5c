#!/usr/bin/env bash
# Install the last commit from a wheel and from a git URL, and run the commands outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

python3 -m venv build
build/bin/pip wheel --quiet --no-deps "git+file://$root"

for source in "$scratch"/knockon-*.whl "git+file://$root"; do
    python3 -m venv --clear env
    env/bin/pip install --quiet "$source"
    env/bin/python - <<'PYTHON'
from importlib.resources import files

import knockon as ko

assert files("knockon").joinpath("py.typed").is_file()
school = ko.read_example()
school.units().to_csv("pupils.csv", index=False)
school.edges().to_csv("friends.csv", index=False)
with open("panel.csv", "w") as panel:
    print("unit,period,treatment,outcome", file=panel)
    for unit in range(200):
        for period in range(10):
            treated = int(unit % 10 < period)
            print(unit, period, treated, treated + hash((unit, period)) % 100 / 100, sep=",", file=panel)
PYTHON
    env/bin/knockon demo
    env/bin/knockon estimate pupils.csv --edges friends.csv --treatment won --outcome minutes \
        --design complete --block group --eligible entered
    env/bin/knockon rollout panel.csv
    echo "Passed: $source"
done
