def present(folder, metrics):
    print(
        {k: {m: v for m, v in r.items() if m not in ("intervals", "per_class")} for k, r in metrics["results"].items()},
        metrics["timings"],
        metrics["validation"],
    )
