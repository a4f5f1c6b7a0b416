"""The built-in methods, one a file, each written as a user's plug-in would be."""

BUILT_IN = {
    "split": "strategies.split:SplitAMC",
    "fedavg": "strategies.fedavg:FedeAMC",
    "central": "strategies.central:CentAMC",
    "splitfed-v1": "strategies.splitfed_v1:SplitFedV1",
    "splitfed-v2": "strategies.splitfed_v2:SplitFedV2",
    "parallel-split": "strategies.parallel_split:ParallelSplit",
    "u-split": "strategies.u_split:USplit",
    "fedprox": "strategies.fedprox:FedProx",
    "aircomp": "strategies.aircomp:AirComp",
    "fedbuff": "strategies.fedbuff:FedBuff",
    "scaffold": "strategies.scaffold:Scaffold",
    "fedbn": "strategies.fedbn:FedBN",
    "pooled-split": "strategies.pooled_split:PooledSplit",
    "one-round": "strategies.one_round:OneRound",
    "local": "strategies.local:Local",
}
