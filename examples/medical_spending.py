"""Does making people pay a share of their medical bills lower what they spend?

The RAND Health Insurance Experiment assigned that share at random. docs/worked-example.md reads
the results. This writes effects.csv, effects.png and spending.json to the current folder.
"""

from importlib.resources import files

import pandas as pd

import surestep

path = files("surestep") / "_cli" / "data" / "randhie.csv.gz"
terms = "I(coinsurance / 100) + bs(age, df=4) + sex + chronic_diseases + health"
share = "I(coinsurance / 100)"

# The mean, on a log scale. It warns that a few huge bills make its standard errors doubtful.
mean = surestep.fit(f"spending ~ {terms}", path, loss="tweedie")
print(mean.summary())

# Quantiles are safe from those bills, and show who responds.
quantiles = surestep.fit(f"spending ~ {terms}", path, quantile=[0.25, 0.5, 0.75, 0.9, 0.95])
effects = quantiles.tidy().query("term == @share")
print(effects.round(1).to_string(index=False))
effects.to_csv("effects.csv", index=False)
quantiles.plot("effects.png", terms=[share, "chronic_diseases"])

# What one person may spend, on free care and when paying the whole bill.
person = {"age": 45, "sex": "female", "chronic_diseases": 14, "health": "good"}
plans = pd.DataFrame({"coinsurance": [0, 100], **person})
print(quantiles.predict_interval(plans, level=0.8).round().tolist())
quantiles.save("spending.json")
