app_name: uqrun
header: ""
footer: ""
template: |
  uqrun trains a network, samples it with an uncertainty method, and scores every image or pixel.

  == Examples ==
  uqrun                                    generated data: needs no network
  uqrun method=mc_dropout dataset=muad
  uqrun experiment=mnist_dec
  uqrun dataset=stanford calibration=temperature conformal=aps 'shifts=[noise,fog]'
  uqrun dataset=image_folder dataset.root=photos model=timm
  uqrun dataset=manifest dataset.file=labels.csv model=probe risk=0.02
  uqrun weights=RUN_DIR method=mcbn +tests.site_b.root=site_b
  uqrun -m dataset=mnist method=baseline,mc_dropout,mcbn,dec seed=0,1,2
  uqrun -m hydra/launcher=slurm dataset=muad method=baseline,mc_dropout seed=0,1,2
  torchrun --nproc-per-node 4 -m uqrun trainer=ddp dataset=muad_full
  uqrun-predict RUN_DIR INPUT... --out DIR
  uqrun-report PATH... --out DIR
  uqrun-cache prune

  == Options (GROUP=OPTION) ==
  $APP_CONFIG_GROUPS
  == Common settings (KEY=VALUE) ==
  seed, num_estimators, weights, start_from, scores, risk, shifts, data_dir, output_dir, save_predictions,
  figures, retrain, prepare, trainer.epochs, trainer.batch_size, optimizer.lr, dataset.size, model.dropout

  Add --cfg job --resolve to any command to see all its settings, and --config-dir DIR for your own YAML files.
